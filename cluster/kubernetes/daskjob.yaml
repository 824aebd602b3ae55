# One run under the Dask operator. Set the image, the command and the sizes, then run submit.sh,
# which substitutes the job's name for JOB_NAME and generates its TLS key.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: JOB_NAME
spec:
  job:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &user
        runAsNonRoot: true
        fsGroup: 1000
      volumes: &volumes
        - name: tls
          secret:
            secretName: JOB_NAME-tls
            defaultMode: 288  # 0440
      containers:
        - name: driver
          image: &image lexwalk:latest
          command:
            - lexwalk
            - train
            - s3://my-bucket/corpus/
            - --output=s3://my-bucket/run
            - --scheduler=tls://JOB_NAME-scheduler:8786
          resources:
            requests: {cpu: "1", memory: 4Gi}
          volumeMounts: &mounts
            - {name: tls, mountPath: /etc/lexwalk/tls, readOnly: true}
          envFrom: &storage
            - secretRef: {name: lexwalk-s3}
          env: &dask
            # The operator would set a tcp:// address.
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://JOB_NAME-scheduler:8786"}
            # The scheduler's pod may be the last to start.
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 600s}
            - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /etc/lexwalk/tls/tls.crt}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT, value: /etc/lexwalk/tls/tls.crt}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY, value: /etc/lexwalk/tls/tls.key}
            - {name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT, value: /etc/lexwalk/tls/tls.crt}
            - {name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY, value: /etc/lexwalk/tls/tls.key}
            - {name: DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT, value: /etc/lexwalk/tls/tls.crt}
            - {name: DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY, value: /etc/lexwalk/tls/tls.key}
  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: *volumes
          containers:
            - name: scheduler
              image: *image
              command:
                - dask
                - scheduler
                - --protocol=tls
                - --port=8786
                - --dashboard-address=127.0.0.1:8787
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              readinessProbe:
                tcpSocket: {port: tcp-comm}
              resources:
                requests: {cpu: "1", memory: 2Gi}
              volumeMounts: *mounts
              env: *dask
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: JOB_NAME
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              command:
                - dask
                - worker
                - tls://JOB_NAME-scheduler:8786
                - --nthreads=8
                - --memory-limit=16GiB
                # Kubernetes restarts a worker, and this class opens no HTTP port.
                - --no-nanny
                - --no-dashboard
                - --worker-class=lexwalk.launch.worker.WorkerWithoutHttp
              resources:
                requests: {cpu: "8", memory: 16Gi}
                limits: {memory: 16Gi}
              volumeMounts: *mounts
              envFrom: *storage
              env: *dask
