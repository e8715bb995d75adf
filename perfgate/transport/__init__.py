"""A transport runs one command on a node, through the site's own ssh, srun or kubectl."""
