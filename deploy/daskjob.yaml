# One fit on a cluster that the Dask operator makes for it and then removes. See README.md beside this file.
# Edit the image, the job's arguments, the workers' number and size, and the volume's class and size.

# Only this job's pods may reach each other. Some networks ignore policies, so the ports use TLS as well.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: daskclust
spec:
  podSelector:
    matchLabels:
      dask.org/cluster-name: daskclust
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              dask.org/cluster-name: daskclust
---
# The job and the workers share temporary files: the parsed copy of a CSV file, and spilled rows.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: daskclust-temp
spec:
  # storageClassName: one that many nodes can mount at once, if the default cannot
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 100Gi }
---
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: daskclust
spec:
  job:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &user
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      volumes: &volumes
        - &certs
          name: certs
          secret: { secretName: daskclust-certs, defaultMode: 288 } # 0440
        - name: temp
          persistentVolumeClaim: { claimName: daskclust-temp }
      containers:
        - name: job
          image: &image registry.example.com/daskclust:latest
          # The address that the operator puts in DASK_SCHEDULER_ADDRESS is tcp://, so ours is spelled out.
          command: [job.sh, &scheduler "tls://daskclust-scheduler:8786"]
          args: [fit, "s3://my-bucket/points.parquet", -k, "3", -o, "s3://my-bucket/result"]
          env:
            - { name: DASK_DASKCLUST__TEMP_DIR, value: /scratch }
          envFrom: &storage
            - secretRef: { name: daskclust-s3 }
          volumeMounts: &mounts
            - &certs-mount { name: certs, mountPath: /certs, readOnly: true }
            - { name: temp, mountPath: /scratch }
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: "1", memory: 2Gi }

  cluster:
    spec:
      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              command: [worker.sh, *scheduler]
              args: [--name, $(DASK_WORKER_NAME), --nthreads, "2", --memory-limit, 4GiB]
              envFrom: *storage
              volumeMounts: *mounts
              securityContext: *unprivileged
              resources:
                requests: { cpu: "2", memory: 4Gi }
                limits: { memory: 4Gi }

      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: [*certs]
          containers:
            - name: scheduler
              image: *image
              command: [scheduler.sh, $(POD_IP)]
              env:
                - name: POD_IP
                  valueFrom: { fieldRef: { fieldPath: status.podIP } }
              envFrom: *storage # the scheduler unpacks the graphs, which may open the storage
              ports:
                - { name: tcp-comm, containerPort: 8786, protocol: TCP }
              volumeMounts: [*certs-mount]
              securityContext: *unprivileged
              resources:
                requests: { cpu: "1", memory: 2Gi }
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: daskclust
            dask.org/component: scheduler
          ports:
            - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
