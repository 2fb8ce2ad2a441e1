"""The loop that observes containers and carries out the planner's actions."""
