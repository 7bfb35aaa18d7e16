# One pod on each of four nodes. Set the image, the count in its three places, and your device plugin's resource.
# Rank 0's log holds the report: kubectl logs -l job-name=rdmabench,batch.kubernetes.io/job-completion-index=0 --tail=-1
apiVersion: v1
kind: Service
metadata:
  name: rdmabench
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: rdmabench
---
apiVersion: batch/v1
kind: Job
metadata:
  name: rdmabench
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A failed pod is not restarted, and the others finish.
  backoffLimitPerIndex: 0
  template:
    spec:
      subdomain: rdmabench
      restartPolicy: Never
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  job-name: rdmabench
      containers:
        - name: rdmabench
          image: registry.example.com/rdmabench:0.1.0
          command: [rdmabench, cluster, --ranks, "4", --coordinator, rdmabench-0.rdmabench, --join-timeout, "300",
                    --json, "-", write-bw]
          securityContext:
            capabilities:
              add: [IPC_LOCK]
          resources:
            limits:
              rdma/hca: 1
