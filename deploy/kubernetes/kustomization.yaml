apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ssdrig
resources: [namespace.yaml, coordinator.yaml, agent.yaml]
images:
  # The project publishes no image. Build one from deploy/Dockerfile, and add its name to this
  # entry as `newName`.
  - { name: ssdrig, newTag: latest }
