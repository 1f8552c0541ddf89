"""The container beside a model server, which has it load the adapters that were promoted."""
