"""The EC2 API on loopback: moto, behind a proxy that adds what moto leaves out.

The proxy honours client tokens, refuses to delete a security group that is in use, allows only the
actions of the documented IAM policy, denies changes to unknown resources as its tag condition does,
and injects faults and stale reads. It replaces every address that moto invents. With a rig, each
instance is a real host that boots from its user data. Without a rig, an instance has no address.
"""

import base64
import json
import os
import re
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cache, cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl
from xml.etree import ElementTree

import pytest
import yaml

from readyup.providers.ec2.aws.parameters import CHANGES_FILE
from support.first_boot import Machine
from support.hosts import OPERATOR, RemoteProject, Rig
from support.standins import ROOT

REGION = "eu-west-1"
TARGET = {"provider": "ec2", "region": REGION, "instance_type": "t3.large", "ssh_from": OPERATOR}
FREE_PLAN_TYPES = "c7i-flex.large m7i-flex.large t3.micro t3.small t4g.micro t4g.small"
_ADMINISTRATOR = "administrator"
# moto is not thread-safe, and its state is global to the process. Unique project names keep the
# tests apart.
_MOTO = threading.RLock()


def documented_policy():
    [text] = re.findall(r"```json\n(.*?)```", (ROOT / "docs/reference/ec2.md").read_text(), re.S)
    return json.loads(text)


def documented_actions():
    return {action for it in documented_policy()["Statement"] for action in it["Action"]}


@cache
def _actions_that_need_a_tag():
    statements = documented_policy()["Statement"]
    tagged = [it for it in statements if "aws:ResourceTag/" in json.dumps(it.get("Condition"))]
    return {action.partition(":")[2] for it in tagged for action in it["Action"]}


def environment(endpoint):
    return {
        "AWS_ACCESS_KEY_ID": "operator",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        # This path answers 404, so a test that forgets `ssh_from` fails without contacting a public
        # service.
        "READYUP_ADDRESS_URL": f"{endpoint}/no-address",
        "no_proxy": "127.0.0.1",
    }


@cache
def _session():
    import boto3

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    return boto3.Session(_ADMINISTRATOR, "dummy", region_name=REGION)


@cache
def _moto():
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
    from werkzeug.test import Client

    return Client(DomainDispatcherApplication(create_backend_app), use_cookies=False)


@dataclass
class Fault:
    """An error to return for one API action."""

    code: str
    status: int
    times: float
    # The number of calls that succeed first.
    skip: int
    # Whether the call takes effect although its response is an error.
    late: bool


@dataclass
class Hold:
    """Delays the response to a call that has already taken effect, until `release` is set."""

    reached: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)


class Cloud:
    """A mock AWS account with EC2 and Parameter Store, served on loopback."""

    def __init__(self, rig=None):
        self.rig = rig
        self.calls = Counter()
        self.launches = {}
        """The parameters of RunInstances, by the id of the instance that it launched."""
        self.machines = {}
        self.gates = {}
        """An event for each boot step of `Machine` at which a booting instance must wait."""
        self.broken_units = []
        self.lag = 0
        """Eventual consistency: a new instance is missing from this many calls that ask for it."""
        self.address = "203.0.113.7"
        """The caller's public address, as `/address` returns it."""
        self.denied = set()
        self.is_on_free_plan = False
        self.stale_reads = ()
        """For each read of a parameter after its change, whether it gives the earlier state."""
        self.times_of_changes = []
        """The time, the action and the name of each change of a parameter."""
        self._earlier = {}
        self._allowed = documented_actions()
        self._faults, self._holds, self._tokens, self._hidden_for_calls = {}, {}, {}, Counter()
        self._stack = ExitStack()
        self.local_url = self._serve()
        self.url = rig.call(self._serve) if rig else self.local_url

    def close(self):
        for hold in self._holds.values():
            hold.release.set()
        self._stack.close()
        for machine in self.machines.values():
            machine.end()

    # For tests

    def fail(self, action, code, *, status=400, times=float("inf"), skip=0, late=False):
        self._faults[action] = Fault(code, status, times, skip, late)

    def clear_faults(self):
        self._faults.clear()
        self.denied.clear()

    def hide_instance(self, instance, calls=float("inf")):
        self._hidden_for_calls[instance] = calls

    def make_stale(self, name, reads):
        """Have the next reads miss the parameter, wherever `reads` is true."""
        self._earlier[name] = None, iter(reads)

    def age_out(self, project):
        """Let more than an hour pass after the instances' `ttl`, so that EC2 forgets them."""
        self._earlier.clear()
        for id_ in self.running().values():
            self.ec2.terminate_instances(InstanceIds=[id_])
            self.hide_instance(id_)
        for parameter in self.parameters(project):
            if "since" in (launch := json.loads(parameter["Value"])):
                launch |= {"since": launch["since"] - 7200, "expires": launch["since"] - 6000}
                self.ssm.put_parameter(
                    Name=parameter["Name"], Value=json.dumps(launch), Type="String", Overwrite=True
                )

    def hold(self, action):
        return self._holds.setdefault(action, Hold())

    @cached_property
    def ec2(self):
        """A client that no fault and no policy applies to."""
        return self.client("ec2")

    @cached_property
    def ssm(self):
        return self.client("ssm")

    def instances(self, *states):
        """Describe the instances that were launched here, in that order."""
        ids = list(self.launches)
        found = self.ec2.describe_instances(InstanceIds=ids)["Reservations"] if ids else []
        described = {it["InstanceId"]: it for group in found for it in group["Instances"]}
        return [described[id_] for id_ in ids if described[id_]["State"]["Name"] in states]

    def running(self):
        """Return the ids of the running instances, by instance slot."""
        found = self.instances("running")
        by_slot = {tags_of(it)["readyup:seat"]: it["InstanceId"] for it in found}
        assert len(by_slot) == len(found), "an instance slot has two instances"
        return by_slot

    def groups(self, project):
        ours = [{"Name": "tag:readyup:project", "Values": [project]}]
        return self.ec2.describe_security_groups(Filters=ours)["SecurityGroups"]

    def parameters(self, project):
        options = {"Path": f"/readyup/{project}", "Recursive": True, "WithDecryption": True}
        return self.ssm.get_parameters_by_path(**options)["Parameters"]

    def user_data(self, instance):
        return base64.b64decode(self.launches[instance]["UserData"]).decode()

    def reclaim(self, instance):
        """Terminate an instance like a reclaimed spot one, without closing its connections."""
        self.machines[instance].host.disconnect()
        self.ec2.terminate_instances(InstanceIds=[instance])

    def assert_nothing_left(self, project):
        __tracebackhide__ = True
        left = [it["InstanceId"] for it in self.instances("pending", "running", "stopped")]
        left += [group["GroupName"] for group in self.groups(project)]
        left += [parameter["Name"] for parameter in self.parameters(project)]
        assert left == []

    # The proxy

    def client(self, service):
        from botocore.config import Config

        return _session().client(service, endpoint_url=self.local_url, config=Config(proxies={}))

    def _serve(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.cloud = self
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self._stack.callback(server.server_close)
        self._stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def answer(self, headers, body):
        call = _Call(headers, body)
        with _MOTO:
            if f"Credential={_ADMINISTRATOR}/" in headers["Authorization"]:
                return self._forward_to_moto(call)
            self.calls[call.action] += 1
            answer = self._with_faults(call)
            hold = self._holds.get(call.action)
        if hold and not hold.reached.is_set():
            hold.reached.set()
            hold.release.wait(120)
        return answer

    def _with_faults(self, call):
        if f"{call.service}:{call.action}" not in self._allowed or call.action in self.denied:
            return call.error("UnauthorizedOperation" if call.service == "ec2" else "AccessDenied")
        fault = self._faults.get(call.action)
        if fault:
            fault.skip -= 1
        if not fault or fault.skip >= 0 or fault.times <= 0:
            return self._execute(call)
        fault.times -= 1
        if fault.late:
            self._execute(call)
        return call.error(fault.code, fault.status)

    def _execute(self, call):
        named = call.values("InstanceId") + call.values("ResourceId")
        if hidden := [id_ for id_ in named if self._hidden_for_calls[id_] > 0]:
            self._hidden_for_calls.subtract(hidden)
            needs_tag = call.action in _actions_that_need_a_tag()
            return call.error(
                "UnauthorizedOperation" if needs_tag else "InvalidInstanceID.NotFound"
            )
        if call.service == "ssm":
            return self._parameter_call(call)
        if call.action == "RunInstances" and not call.dry:
            return self._launch(call)
        if call.action == "DeleteSecurityGroup" and not call.dry and self._in_use(call):
            return call.error("DependencyViolation")
        answer = self._forward_to_moto(call, hiding=call.action == "DescribeInstances")
        if b"InvalidGroup.NotFound" in answer[1] and call.action in _actions_that_need_a_tag():
            return call.error("UnauthorizedOperation")
        return answer

    def _parameter_call(self, call):
        name = call.parameters.get("Name")
        if call.action in ("PutParameter", "DeleteParameter"):
            before = self._parameter(call, name) if self.stale_reads else None
            answer = self._forward_to_moto(call)
            if answer[0] == 200:
                self._earlier[name] = before, iter(self.stale_reads)
                self.times_of_changes.append((time.time(), call.action, name))
            return answer
        stale = {
            changed: before
            for changed, (before, reads) in self._earlier.items()
            if changed == name or changed.rpartition("/")[0] == call.parameters.get("Path")
            if next(reads, False)
        }
        status, body = self._forward_to_moto(call)
        if not stale:
            return status, body
        if name:
            found = json.dumps({"Parameter": stale[name]}).encode()
            return (200, found) if stale[name] else call.error("ParameterNotFound")
        listed = {it["Name"]: it for it in json.loads(body)["Parameters"]} | stale
        return 200, json.dumps({"Parameters": list(filter(None, listed.values()))}).encode()

    def _parameter(self, call, name):
        headers = {k: v for k, v in call.headers.items() if k.lower() != "content-length"}
        headers["X-Amz-Target"] = "AmazonSSM.GetParameter"
        body = json.dumps({"Name": name, "WithDecryption": True})
        return json.loads(_moto().post("/", headers=headers, data=body).data).get("Parameter")

    def _in_use(self, call):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.ec2 import ec2_backends

        backend = ec2_backends[DEFAULT_ACCOUNT_ID][REGION]
        return any(
            call.parameters["GroupId"] in launch.values()
            and backend.get_instance(id_).state != "terminated"
            for id_, launch in self.launches.items()
        )

    def _launch(self, call):
        if self.is_on_free_plan and call.parameters["InstanceType"] not in FREE_PLAN_TYPES.split():
            message = "The specified instance type is not eligible for Free Tier."
            return call.error("InvalidParameterCombination", message=message)
        token = call.parameters["ClientToken"]
        if token in self._tokens:
            parameters, answer = self._tokens[token]
            same = parameters == call.parameters
            return answer if same else call.error("IdempotentParameterMismatch")
        status, body = answer = self._forward_to_moto(call)
        if status == 200:
            id_ = re.search(rb"<instanceId>(.*?)<", body)[1].decode()
            self._tokens[token] = call.parameters, answer
            self.launches[id_], self._hidden_for_calls[id_] = call.parameters, self.lag
            if self.rig:
                config = yaml.safe_load(self.user_data(id_))
                self.machines[id_] = Machine(self.rig, config, dict(self.gates), self.broken_units)
        return answer

    def _forward_to_moto(self, call, hiding=False):
        answer = _moto().post("/", headers=dict(call.headers), data=call.body)
        if answer.status_code != 200:
            return answer.status_code, answer.data
        if call.action == "TerminateInstances":
            for id_ in self.machines.keys() & call.values("InstanceId"):
                self.machines[id_].end()
        if call.action in ("RunInstances", "DescribeInstances"):
            return 200, self._replace_addresses(answer.data, hiding)
        return 200, answer.data

    def _replace_addresses(self, body, hiding):
        root = ElementTree.fromstring(re.sub(rb' xmlns="[^"]*"', b"", body))
        for group in root.iter("instancesSet"):
            for item in list(group):
                id_ = item.findtext("instanceId")
                machine = self.machines.get(id_)
                addresses = {
                    "ipAddress": machine.host.public_address if machine else "",
                    "privateIpAddress": machine.host.address if machine else "",
                    **dict.fromkeys(["publicIp", "dnsName", "publicDnsName", "privateDnsName"], ""),
                }
                for element in item.iter():
                    element.text = addresses.get(element.tag, element.text)
                if hiding and self._hidden_for_calls[id_] > 0:
                    self._hidden_for_calls[id_] -= 1
                    group.remove(item)
        return ElementTree.tostring(root)


class _Call:
    """One parsed API request."""

    def __init__(self, headers, body):
        self.headers, self.body = headers, body
        target = headers.get("X-Amz-Target")
        self.service = "ssm" if target else "ec2"
        self.parameters = json.loads(body) if target else dict(parse_qsl(body.decode()))
        self.action = target.partition(".")[2] if target else self.parameters["Action"]
        self.dry = self.parameters.get("DryRun") == "true"

    def values(self, name):
        return [value for key, value in self.parameters.items() if key.startswith(f"{name}.")]

    def error(self, code, status=400, message=""):
        message = message or f"{code} from the test"
        if self.service == "ssm":
            return status, json.dumps({"__type": code, "message": message}).encode()
        error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        return status, f"<Response><Errors>{error}</Errors></Response>".encode()


class _Handler(BaseHTTPRequestHandler):
    """Passes API requests to the `Cloud`, and serves `/address`."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self._send(*self.server.cloud.answer(self.headers, body))

    def do_GET(self):
        self._send(
            200 if self.path == "/address" else 404, f"{self.server.cloud.address}\n".encode()
        )

    def _send(self, status, body):
        try:
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:
            pass  # The test has killed the caller.

    def log_message(self, *args):
        pass


def tags_of(described):
    return {tag["Key"]: tag["Value"] for tag in described.get("Tags", ())}


class Ec2Project(RemoteProject):
    """A project on the mock AWS account. Its hosts are the instances that it launches."""

    def __init__(self, folder, engine, cloud):
        super().__init__(folder, engine, cloud.rig)
        self.cloud, self.target = cloud, dict(TARGET)
        self.env = {k: v for k, v in self.env.items() if not k.startswith("AWS_")}
        self.env |= environment(cloud.url)

    def skip_wait_after_teardown(self):
        """Act as if half a minute had passed since the last change of a parameter."""
        for changes in self.state_dir.rglob(CHANGES_FILE):
            changes.unlink(missing_ok=True)

    def start(self, command, *args, **options):
        self.skip_wait_after_teardown()
        return super().start(command, *args, **{"local": command == "ls", **options})

    def assert_nothing_left(self):
        __tracebackhide__ = True
        self.cloud.assert_nothing_left(self.name)
        assert self.rig.hosts == []


@pytest.fixture
def ec2_project(engine, ssh_hosts, tmp_path_factory):
    with closing(Rig(engine)) as rig, closing(Cloud(rig)) as cloud:
        project = Ec2Project(tmp_path_factory.mktemp("project"), engine, cloud)
        yield project
        project.clean_up()
