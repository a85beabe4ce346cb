"""The verbs that run models: fitting and simulation, for every family."""
