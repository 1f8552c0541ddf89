"""Where replay jobs run: an existing Ray cluster, an embedded one, or one that KubeRay builds."""
