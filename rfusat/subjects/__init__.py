"""The classifier under test, behind one interface."""
