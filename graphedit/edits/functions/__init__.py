"""Making a local function of some nodes."""
