"""Reads a source from AWS Secrets Manager or from Parameter Store."""

from __future__ import annotations

import threading
from typing import Any

from readyup.supervisor.references.syntax import Source
from readyup.supervisor.references.values import FetchError
from readyup.supervisor.util.text import one_line

_SERVICES = {"awssecrets": "secretsmanager", "awsssm": "ssm"}
_VERSION_PARAMETERS = {"version_stage": "VersionStage", "version_id": "VersionId"}


class AwsReader:
    """Reads sources from any thread. Those with the same profile and role share credentials."""

    def __init__(self) -> None:
        self._sessions: dict[tuple[str | None, ...], Any] = {}
        self._clients: dict[tuple[str | None, ...], Any] = {}
        # A session is not thread-safe, and may ask for an MFA code.
        self._lock = threading.Lock()

    def read(self, source: Source) -> bytes:
        try:
            from botocore import exceptions

            client = self._client(source)
            value = (_secret if source.kind == "awssecrets" else _parameter)(client, source)
        except ImportError:
            raise FetchError(
                "boto3 is not installed; install readyup with its `aws` extra"
            ) from None
        except exceptions.NoRegionError:
            raise FetchError(
                "no AWS region is set; add ?region= to the reference, or set AWS_DEFAULT_REGION"
            ) from None
        except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
            raise FetchError(one_line(str(error)).rstrip(".:")) from None
        return value if isinstance(value, bytes) else value.encode(errors="surrogatepass")

    def _client(self, source: Source) -> Any:
        from botocore.config import Config

        config = Config(connect_timeout=5, read_timeout=20, retries={"total_max_attempts": 3})
        region = source.option("region") or _region_of_arn(source.path)
        identity = source.option("profile"), source.option("role_arn")
        key = (*identity, source.kind, region)
        with self._lock:
            if identity not in self._sessions:
                self._sessions[identity] = _open_session(*identity, region, config)
            if key not in self._clients:
                service, session = _SERVICES[source.kind], self._sessions[identity]
                self._clients[key] = session.client(service, region, config=config)
            return self._clients[key]


def _region_of_arn(path: str) -> str | None:
    parts = path.split(":")
    return parts[3] or None if parts[0] == "arn" and len(parts) > 5 else None


def _open_session(profile: str | None, role: str | None, region: str | None, config: Any) -> Any:
    import boto3

    session: Any = boto3.Session(profile_name=profile)
    if role is None:
        return session
    sts = session.client("sts", region, config=config)
    keys = sts.assume_role(RoleArn=role, RoleSessionName="readyup")["Credentials"]
    return boto3.Session(
        keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"], session.region_name
    )


def _secret(client: Any, source: Source) -> str | bytes:
    version = {_VERSION_PARAMETERS[k]: it for k, it in source.options if k in _VERSION_PARAMETERS}
    response = client.get_secret_value(SecretId=source.path, **version)
    value: str | bytes = response.get("SecretString") or response.get("SecretBinary", b"")
    return value


def _parameter(client: Any, source: Source) -> str:
    name = ":".join(filter(None, (source.path, source.option("version"))))
    return str(client.get_parameter(Name=name, WithDecryption=True)["Parameter"]["Value"])
