"""The Lua programs in doc/examples do what they say."""

import signal
import subprocess

import libckpt
from programs import BUILD, ROOT, output

EXAMPLES = ROOT / "doc/examples"


def tensor_files(checkpoint):
    return {file.name: file.read_bytes() for file in checkpoint.path.glob("*.safetensors")}


def assert_same_end(first, second):
    first, second = libckpt.Run(first).latest(), libckpt.Run(second).latest()
    assert first.step == second.step
    assert tensor_files(first) == tensor_files(second) != {}


def test_killed_training_ends_on_the_same_bits(lua):
    train = [lua, EXAMPLES / "train.lua"]
    # The kill comes with the third line, so its timing does not depend on this process.
    kill = """
        local lines = 0
        function print()
            lines = lines + 1
            if lines == 3 then os.execute("kill -KILL $PPID") end
        end
    """
    assert subprocess.run([lua, "-e", kill, *train[1:], "killed"]).returncode == -signal.SIGKILL
    assert output(*train, "killed").startswith("starting from step 400\n")
    assert output(*train, "undisturbed").startswith("starting from step 0\n")
    assert_same_end("killed", "undisturbed")

    losses = [score.value for score in libckpt.Run("killed").history()]
    assert losses[-1] < losses[0] / 10
    assert libckpt.verify("killed-best")


def test_a_script_resumes_the_buffers_of_its_host(version):
    host = [BUILD / f"doc/examples/host-{version}", EXAMPLES / "host.lua"]
    output(*host, "stopped", "250")
    resumed = output(*host, "stopped", "1000").splitlines()
    undisturbed = output(*host, "undisturbed", "1000").splitlines()
    assert (resumed[0], undisturbed[0]) == ("starting from step 250", "starting from step 0")
    assert resumed[-1] == undisturbed[-1]  # The host prints this from its own memory.
    assert_same_end("stopped", "undisturbed")
