"""The private parts of the plug-ins for Trainer, Lightning and torch's DCP."""
