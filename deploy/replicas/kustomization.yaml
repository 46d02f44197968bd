# Three replicas and two workers. PostgreSQL and Temporal are yours to bring. docs/operations/deploy.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: loopbot
resources: [replicas.yaml, workers.yaml]
images:
  - { name: loopbot, newName: registry.example.com/loopbot, newTag: 0.1.0 }
# Each name gets a hash of its files, so an edit makes a rolling deploy.
configMapGenerator:
  - { name: loopbot-config, files: [loopbot.toml] }
  - { name: loopbot-worker-config, files: [loopbot.toml=worker.toml] }
  # NAME.yaml, and the scripts that it names.
  - { name: loopbot-manifests, files: [] }
