from retrytrap.cli import main

main(prog_name="retrytrap")
