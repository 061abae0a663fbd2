# kubectl create secret generic cosyvoice --from-literal=COSYVOICE_API_KEY=...
# kubectl apply -f server/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cosyvoice
spec:
  replicas: 1
  strategy:
    # The old pod serves until the new one is ready, so an upgrade needs one spare GPU.
    type: RollingUpdate
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  progressDeadlineSeconds: 1900 # longer than the start-up probe allows
  selector:
    matchLabels:
      app: cosyvoice
  template:
    metadata:
      labels:
        app: cosyvoice
    spec:
      # Or Kubernetes would set COSYVOICE_PORT to the service's URL, and the server reads it.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch # or each start would open the voice folder to the group
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAffinity: # beside the old pod if there is room, where even a ReadWriteOnce volume works
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 1
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: { matchLabels: { app: cosyvoice } }
      containers:
        - name: server
          image: cosyvoice-vllm:0.2.1 # put your registry before it
          env:
            - { name: COSYVOICE_HAND_OVER, value: "true" } # moves clients to the new pod
            - name: COSYVOICE_API_KEY
              valueFrom:
                secretKeyRef: { name: cosyvoice, key: COSYVOICE_API_KEY }
            - name: COSYVOICE_ADMIN_KEY
              valueFrom:
                secretKeyRef: { name: cosyvoice, key: COSYVOICE_ADMIN_KEY, optional: true }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 50000 }
          # The first start downloads the model.
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 1
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: # lets the service stop sending calls before the server refuses them
              exec:
                command: [sleep, "5"]
          resources:
            requests: { cpu: "4", memory: 16Gi }
            limits: { nvidia.com/gpu: 1 }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: shm, mountPath: /dev/shm }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: cosyvoice }
        - name: shm
          emptyDir: { medium: Memory, sizeLimit: 1Gi }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cosyvoice
spec:
  accessModes: [ReadWriteMany] # the old and the new pod share the model and the voices
  resources:
    requests:
      storage: 30Gi
---
apiVersion: v1
kind: Service
metadata:
  name: cosyvoice
spec:
  selector:
    app: cosyvoice
  ports:
    - { name: http, port: 8000, targetPort: http }
    - { name: grpc, port: 50000, targetPort: grpc, appProtocol: kubernetes.io/h2c }
