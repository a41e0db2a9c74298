"""The private parts of the plug-ins for Lightning and torch's DCP."""
