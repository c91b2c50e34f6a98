"""One exchange's path: journal, fault, ask, fault, journal, deliver. It knows nothing of sockets."""
