apiVersion: apps/v1
kind: Deployment
metadata:
  name: loopbot-worker
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: loopbot, role: worker }
  template:
    metadata:
      labels: { app: loopbot, role: worker }
    spec:
      # An approved command is left to finish, which may take 10 minutes.
      terminationGracePeriodSeconds: 660
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: loopbot
          image: loopbot
          args: [worker, --queue, fleet]
          envFrom:
            - secretRef: { name: loopbot-worker-env, optional: true }
          # Each agent that runs at once takes about 140 MB more.
          resources:
            requests: { cpu: 100m, memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/loopbot/loopbot.toml, subPath: loopbot.toml }
            - { name: home, mountPath: /var/lib/loopbot }
            - { name: ssh, mountPath: /var/lib/loopbot/.ssh }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: loopbot-worker-config } }
        - { name: home, emptyDir: {} }
        - { name: ssh, secret: { secretName: loopbot-worker-ssh, defaultMode: 0440, optional: true } }
        - { name: tmp, emptyDir: {} }
