"""The commands of ``ranwatt-sim``. Each imports its heavy libraries only when it runs, so --help is quick."""
