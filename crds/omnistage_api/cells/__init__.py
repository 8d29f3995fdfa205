"""A cell: the pods that run one vLLM-Omni server between them, a head and any number of headless ones."""
