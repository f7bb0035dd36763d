import re
import subprocess
import tomllib

import pytest
import yaml

from tests.deploy.manifests import DEPLOY, ROOT, needs, parse

CHART = DEPLOY / "helm/ranwatt"


def render(values, *options):
    command = ["helm", "template", "x", CHART, "--set", f"image.repository=r,{values}", *options]
    return subprocess.run(command, capture_output=True, text=True)


def objects(values, *options):
    result = render(values, *options)
    assert result.returncode == 0, result.stderr
    return {
        (each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(result.stdout) if each
    }


def container(found):
    [xapp] = found["Deployment", "x"]["spec"]["template"]["spec"]["containers"]
    return xapp, parse(xapp["command"] + xapp["args"])


def test_the_xapp_takes_every_option_in_the_template():
    template = (CHART / "templates/deployment.yaml").read_text()
    options = parse(["ranwatt-xapp", "serve", *re.findall(r"^ +- (--.+)", template, re.MULTILINE)])
    ports = re.findall(r"containerPort: (\d+)", template)
    assert [options["listen"], options["metrics"]] == [f"0.0.0.0:{port}" for port in ports]


def test_the_chart_has_the_packages_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


@needs("helm")
@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ("replicas=1", "tlsSecret"),
        ("tlsSecret=t,insecure=true", "tlsSecret"),
        ("tlsSecret=t,replicas=2", "database.secret"),
        ("tlsSecret=t,database.secrte=d", "secrte"),
        ("tlsSecret=t,image.repository=", "image.repository"),
    ],
)
def test_unsafe_or_mistyped_values_are_refused(values, complaint):
    result = render(values)
    assert result.returncode and complaint in result.stderr


@needs("helm")
def test_sqlite_has_one_writer_and_a_volume_that_is_kept():
    found = objects("tlsSecret=t", "--set-file", f"config={ROOT}/examples/cells.toml")
    xapp, options = container(found)
    mounts = {mount["name"]: mount["mountPath"] for mount in xapp["volumeMounts"]}
    assert [str(options[name]) for name in ("state", "tls")] == [mounts["state"], mounts["tls"]]
    assert not options["insecure"]
    assert found["Deployment", "x"]["spec"]["strategy"] == {"type": "Recreate"}
    assert found["PersistentVolumeClaim", "x"]["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    assert found["ConfigMap", "x"]["data"] == {"cells.toml": (ROOT / "examples/cells.toml").read_text()}


@needs("helm")
def test_replicas_share_a_database_and_are_monitored():
    alerts = DEPLOY / "prometheus/alerts.yml"
    values = "tlsSecret=t,replicas=2,database.secret=d,monitoring.serviceMonitor=true,service.type=NodePort"
    found = objects(values, "--set-file", f"monitoring.alerts={alerts}")
    xapp, _ = container(found)
    assert [variable["name"] for variable in xapp["env"]] == ["RANWATT_DATABASE"]
    assert ("PersistentVolumeClaim", "x") not in found
    assert found["PrometheusRule", "x"]["spec"] == yaml.safe_load(alerts.read_text())
    monitor, metrics = found["ServiceMonitor", "x"]["spec"], found["Service", "x-metrics"]
    assert monitor["selector"]["matchLabels"].items() <= metrics["metadata"]["labels"].items()
    assert metrics["metadata"]["labels"][monitor["jobLabel"]] == "ranwatt"
    assert monitor["endpoints"][0]["port"] == metrics["spec"]["ports"][0]["name"]
    assert [port["targetPort"] for port in found["Service", "x"]["spec"]["ports"]] == ["grpc"]
