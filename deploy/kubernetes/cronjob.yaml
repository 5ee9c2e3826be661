apiVersion: v1
kind: ConfigMap
metadata: { name: msvd-job, namespace: msvd }
data:
  job.toml: |
    input = "s3://survey/incoming/*.laz"
    output = "s3://survey/results/{date}/{stem}.zarr"
    each = true
    radii = [0.5, 1, 2, 4]
    log_format = "json"
---
apiVersion: batch/v1
kind: CronJob
metadata: { name: msvd-nightly, namespace: msvd }
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A retry resumes. It cannot mend bad input (2), nor help while another run works (75).
      backoffLimit: 3
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: { operator: In, values: [2, 75] }
          - action: Ignore
            onPodConditions: [{ type: DisruptionTarget, status: "True" }]
      template:
        metadata:
          labels: { app.kubernetes.io/name: msvd }
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: msvd
              image: msvd:0.1.0
              workingDir: /etc/msvd
              command: [msvd, run, job.toml, --scheduler, "tcp://msvd-scheduler:8786"]
              envFrom:
                - secretRef: { name: msvd-storage }
              resources:
                requests: { cpu: 500m, memory: 2Gi }
                limits: { cpu: "1", memory: 2Gi }
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: job, mountPath: /etc/msvd, readOnly: true }
          volumes:
            - { name: job, configMap: { name: msvd-job } }
