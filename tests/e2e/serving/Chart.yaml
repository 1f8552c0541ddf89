apiVersion: v2
name: serving
description: A team's model server, as the end-to-end test keeps it in Git
version: 1.0.0
