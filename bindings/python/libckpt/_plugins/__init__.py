"""The private parts of the plug-ins for Lightning, transformers and torch's DCP."""
