"""What the user states: priors, design spaces, outcomes and the functions that join them."""
