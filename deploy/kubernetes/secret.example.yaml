# The shape of the secret. Create the real one from a file that is kept out of version control:
#   kubectl -n msvd create secret generic msvd-storage --from-env-file storage.env
apiVersion: v1
kind: Secret
metadata: { name: msvd-storage, namespace: msvd }
stringData:
  AWS_ACCESS_KEY_ID: replace-me
  AWS_SECRET_ACCESS_KEY: replace-me
  AWS_DEFAULT_REGION: us-east-1
