apiVersion: apps/v1
kind: Deployment
metadata:
  name: loopbot-replica
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: loopbot, role: replica }
  template:
    metadata:
      labels: { app: loopbot, role: replica }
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
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: loopbot, role: replica }
      containers:
        - name: loopbot
          image: loopbot
          args: [serve]
          envFrom:
            - secretRef: { name: loopbot-replica-env }
          ports:
            - { name: http, containerPort: 8080 }
          # Not /healthz, which also fails while a chat is down. A restart does not mend that.
          readinessProbe:
            tcpSocket: { port: http }
          resources:
            requests: { cpu: 50m, memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/loopbot/loopbot.toml, subPath: loopbot.toml }
            - { name: manifests, mountPath: /etc/loopbot/manifests }
            - { name: home, mountPath: /var/lib/loopbot }
            - { name: ssh, mountPath: /var/lib/loopbot/.ssh }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: loopbot-config } }
        - { name: manifests, configMap: { name: loopbot-manifests } }
        - { name: home, emptyDir: {} }
        - { name: ssh, secret: { secretName: loopbot-replica-ssh, defaultMode: 0440, optional: true } }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: loopbot
spec:
  selector: { app: loopbot, role: replica }
  ports:
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: loopbot-replica
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: loopbot, role: replica }
