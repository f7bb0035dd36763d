"""From a stack's figures for each UE to a cell's Report, whichever the stack."""
