"""The verdict, as pure code: trial scores and a policy in, more trials or a decision out."""
