apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - agent.yaml
  - dashboard.yaml
# Set `newName` and `newTag` to the images in your registry.
images:
  - {name: blackreel, newName: registry.example/blackreel, newTag: 0.1.0}
  - {name: your-agent, newName: registry.example/agent, newTag: 1.0.0}
