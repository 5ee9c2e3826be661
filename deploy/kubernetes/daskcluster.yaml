# A standing cluster for the CronJob. The Dask operator makes its pods and the service msvd-scheduler.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: msvd
  namespace: msvd
  labels: { app.kubernetes.io/name: msvd }
spec:
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: msvd:0.1.0
          command: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "4", --memory-limit, 8GiB, --no-dashboard]
          envFrom:
            - secretRef: { name: msvd-storage }
          resources:
            requests: { cpu: "4", memory: 8Gi }
            limits: { cpu: "4", memory: 8Gi }
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: *pod-security
      containers:
        - name: scheduler
          image: msvd:0.1.0
          command: [dask, scheduler, --host, 0.0.0.0]
          ports:
            - { name: tcp-comm, containerPort: 8786 }
            - { name: http-dashboard, containerPort: 8787 }
          readinessProbe:
            httpGet: { port: http-dashboard, path: /health }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { cpu: "1", memory: 2Gi }
          securityContext: *container-security
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: msvd
        dask.org/component: scheduler
      ports:
        - { name: tcp-comm, port: 8786, targetPort: tcp-comm }
        - { name: http-dashboard, port: 8787, targetPort: http-dashboard }
