"""TPUs, queued resources, VMs and firewalls on Google Cloud, and the upkeep of cloud jobs."""
