"""What a job runs in: stacks, requirements, modules and set-up lines."""
