"""Recording a trace, and all that is done with it afterwards, the same way for both engines."""
