"""When the network lies, does this program move money twice?"""

__version__ = "0.1.0"
