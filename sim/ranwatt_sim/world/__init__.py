"""What a simulated cell meets, and what each action does there. A world holds no state and no queue."""
