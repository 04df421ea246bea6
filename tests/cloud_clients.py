"""Reaches an emulator with its cloud's own client: create URL, put URL FILE or get URL FILE."""

import os
import sys
from pathlib import Path

action, url, *rest = sys.argv[1:]
scheme, _, bucket, name = url.split("/", 3)

if scheme == "az:":
    from azure.storage.blob import ContainerClient

    container = ContainerClient.from_connection_string(
        os.environ["AZURE_STORAGE_CONNECTION_STRING"], bucket
    )
    if action == "create":
        container.create_container()
    elif action == "put":
        container.upload_blob(name, Path(rest[0]).read_bytes(), overwrite=True)
    else:
        Path(rest[0]).write_bytes(container.download_blob(name).readall())
else:
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.storage import Client

    endpoint = {"api_endpoint": os.environ["STORAGE_EMULATOR_HOST"]}
    blob = Client("test", AnonymousCredentials(), client_options=endpoint).bucket(bucket).blob(name)
    if action == "put":
        blob.upload_from_filename(rest[0])
    else:
        blob.download_to_filename(rest[0])
