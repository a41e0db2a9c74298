"""The items of a training state (modules, optimizers, dicts, generators), to and from C."""
