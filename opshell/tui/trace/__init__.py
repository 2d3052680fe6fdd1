"""The Trace pane, and its views of one trace: the tree, the matches of a filter, the totals and the flame graph."""
