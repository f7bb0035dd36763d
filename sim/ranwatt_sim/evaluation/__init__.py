"""What a simulated run saved and what it cost the users, against no control and against an oracle."""
