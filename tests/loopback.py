"""Keeps Ray and the AWS clients of this process and its children on the loopback interface."""

import os
import secrets


def keep_on_loopback(home):
    # Unless this file is in HOME, Ray asks cloud metadata addresses when it starts.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3", "RAY_"))]:
        del os.environ[name]
    os.environ.update(
        HOME=str(home),
        DGLBACKEND="pytorch",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        GLOO_SOCKET_IFNAME="lo",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="secret-key-of-the-tests",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
    )
