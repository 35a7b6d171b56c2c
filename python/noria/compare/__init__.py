"""Runs the same samples at several levels of precision, and reports what each level gains and loses."""
