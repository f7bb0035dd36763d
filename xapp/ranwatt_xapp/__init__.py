"""The xApp, which learns the settings that serve each cell's traffic for the least power."""
