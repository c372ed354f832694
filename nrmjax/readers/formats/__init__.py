"""The logs of evaluation tools: a file or a folder for each tool."""
