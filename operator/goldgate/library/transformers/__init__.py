"""What needs transformers and PEFT. `import goldgate` does not load it."""
