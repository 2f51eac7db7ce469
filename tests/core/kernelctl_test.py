"""kernelctl's queries, as a user types them. The program's path is in KERNELCTL."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path


def run(*words, **environment):
    command = [os.environ["KERNELCTL"], *words]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)


def query(*words, **environment):
    return json.loads(run(*words, "--json", **environment).stdout)


class Queries(unittest.TestCase):
    def refuses(self, words, message):
        result = run(*words)
        self.assertNotEqual(result.returncode, 0)
        self.assertIn(message, result.stderr)

    def test_list(self):
        self.assertIn("conv2d", [entry["op"] for entry in query("list", "--backend", "Reference")])
        self.assertIn("conv_forward", [entry["op"] for entry in query("list", "--passes")])
        heading, *rows = run("list").stdout.splitlines()
        self.assertTrue(
            all(row[heading.index("DTYPES") - 1 :].startswith((" float16", " bool")) for row in rows)
        )

    def test_commands_as_people_type_them(self):
        names = [entry["op"] for entry in query("list", "Conv")]
        self.assertTrue("conv2d" in names and all("conv" in name for name in names))
        self.assertEqual(query("backends"), query("plugins"))
        self.assertEqual(json.loads(run("--json", "list").stdout), query("list"))
        self.assertEqual(
            json.loads(run("-b", "reference", "--json", "list").stdout), query("list", "-b", "reference")
        )
        checked = query("check", "fold", "--backend", "reference", "--cases", "2")
        self.assertEqual((checked["suites"][0]["op"], checked["failed"]), ("fold", 0))
        self.refuses(["chek"], 'Did you mean "check"?')

    def test_other_libraries_names_get_a_hint(self):
        hints = {
            "maxpool": "pool2d",
            "im2col": "unfold",
            "conv2d_backward": "conv2d_grad",
            "AvgPool3d": "pool3d",
        }
        for theirs, ours in (
            hints | {"ConvTranspose2d": "conv2d_transpose", "BatchNorm2d": "batch_norm"}
        ).items():
            for command in ("describe", "check", "list"):
                self.refuses([command, theirs], f'Did you mean "{ours}"?')

    def test_dtypes(self):
        dtypes = query("dtypes", "pool2d_grad", "--backend", "reference")["dtypes"]
        self.assertEqual(dtypes, ["float16", "bfloat16", "float32", "float64"])

    def test_describe(self):
        schema = query("describe", "conv2d_transpose")
        self.assertEqual([tensor["name"] for tensor in schema["inputs"]], ["x", "filter", "bias"])
        self.assertEqual(schema["gradient"], "conv2d_transpose_grad")
        self.assertIn("conv_input_grad", {kernel["op"] for kernel in schema["kernels"]})
        self.assertIn("output_padding", run("describe", "conv2d_transpose").stdout)

    def test_describe_shows_rules_and_flags(self):
        wide = {"kind": "dtypes", "name": "mask", "since_revision": 1, "dtypes": ["int64"]}
        self.assertIn(wide, query("describe", "max_pool2d_with_index")["rules"])
        add = query("describe", "bias_add")
        self.assertEqual((add["rules"][0]["other"], add["pass"], add["sees_empty"]), ("x", True, False))
        self.assertRegex(
            run("describe", "bias_add").stdout, r"It is a pass(.|\n)*\nout .* the very memory of x\."
        )

    def test_bench_times_each_kernel_beside_the_floor(self):
        call = ["bench", "conv2d", "1,16,12,12", "16,16,3,3", "--seconds", "0.01"]
        result = query(*call)
        self.assertEqual(result["flops"], 2 * 16 * 16 * 9 * 10 * 10)
        self.assertTrue(all(row["seconds"] > 0 and row["floor_seconds"] > 0 for row in result["timed"]))
        defaults = [row["backend"] for row in result["timed"] if row["is_default"]]
        self.assertEqual(defaults.count("reference"), 1)
        self.assertEqual({row["backend"] for row in query(*call, "-b", "reference")["timed"]}, {"reference"})
        self.assertIn("OVER THE FLOOR", run(*call).stdout)
        self.refuses([*call, "--backend", "acme"], "acme")
        self.refuses(["bench", "relu", "1000000,1000000"], "memory")

    def test_explain_reads_shapes_as_people_write_them(self):
        for words in (
            ["8,3,224,224", "64,3,7,7", "strides=2", "paddings=3,3"],
            ["8x3x224x224", "[64, 3, 7, 7]", "-", "strides=[2,2]", "paddings=(3, 3)"],
            ["8X3X224X224", "torch.Size([64, 3, 7, 7])", "NONE", "strides=(2,2,)", "paddings={3, 3}"],
            ["fp32(8, 3, 224, 224)", "64 \u00d7 3 \u00d7 7 \u00d7 7", "strides=2 2", "paddings=3*3"],
            ["filter=float32[64,3,7,7]", "input=8,3,224,224", "strides=2", "padding_algorithm=same"],
        ):
            plan = query("explain", "conv2d", *words, "--backend", "reference")
            self.assertEqual(plan["outputs"][0]["shape"], [8, 64, 112, 112])
            self.assertEqual(
                [(step["op"], step["outcome"]) for step in plan["steps"]],
                [("conv2d", "lowered"), ("conv_forward", "chosen")],
            )

    def test_a_shape_of_one_axis(self):
        for bias in ("64", "(64,)", "[64,]", "64,"):
            plan = query("explain", "conv2d_transpose", "1,3,4,4", "3,64,1,1", bias)
            self.assertEqual(plan["outputs"][0]["shape"], [1, 64, 4, 4])

    def test_truth_values(self):
        for words, side in ((("TRUE", "True", "yes", "ON", "1"), 3), (("FALSE", "no", "off", "0"), 2)):
            for word in words:
                call = ["1,1,5,5", "kernel_size=2", "strides=2", "pooling_type=max", f"ceil_mode={word}"]
                self.assertEqual(query("explain", "pool2d", *call)["outputs"][0]["shape"], [1, 1, side, side])

    def test_dtypes_by_their_other_names(self):
        for dtype, names in {
            "float16": ["fp16", "F16", "half", "torch.half"],
            "bfloat16": ["bf16", "BF16", "torch.bfloat16"],
            "float32": ["f32", "FP32", "float", "single", "np.float32"],
            "float64": ["double", "f64", "fp64"],
        }.items():
            for name in names:
                for words in (["1,1,4,4", "--dtype", name], [f"{name}[1,1,4,4]"]):
                    plan = query("explain", "unfold", *words, "kernel_sizes=2")
                    self.assertEqual(plan["outputs"][0]["dtype"], dtype)

    def test_options_reach_the_plan(self):
        if "cpu" not in [backend["name"] for backend in query("plugins")["backends"]]:
            self.skipTest("the CPU plugin is not built")
        call = ["explain", "conv2d", "8,64,56,56", "64,64,3,3", "paddings=1", "--workspace-limit", "1GiB"]
        self.assertIn("allow_winograd is not set", run(*call).stdout)
        self.assertNotIn("allow_winograd is not set", run(*call, "--allow-winograd").stdout)
        self.assertEqual(query(*call, "--layout", "channels_last")["outputs"][0]["strides"][1], 1)

    def test_help_and_version_as_words(self):
        for words, options in (
            (["help"], ["--help"]),
            (["HELP", "explain"], ["explain", "--help"]),
            (["version"], ["--version"]),
        ):
            result = run(*words)
            self.assertEqual(result.returncode, 0)
            self.assertEqual(result.stdout, run(*options).stdout)

    def test_output_that_cannot_be_written_is_a_failure(self):
        check = ["check", "--op", "unfold", "--cases", "1"]
        for words in (["list"], ["list", "--kernels", "--json"], ["--version"], ["--help"], [], check):
            with Path("/dev/full").open("w") as full:
                command = [os.environ["KERNELCTL"], *words]
                result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
            self.assertNotEqual(result.returncode, 0)
            self.assertIn("cannot write the output", result.stderr)

    def test_suggestions(self):
        for typed, meant in {
            "conv": "conv2d",
            "conv_transpose2d": "conv2d_transpose",
            "avg_pool2d": "pool2d",
            "unflod": "unfold",
            "conv_foward": "conv_forward",
        }.items():
            self.refuses(["describe", typed], f'Did you mean "{meant}"?')
        for typed in ("einsum", "dropout", "addmm", "pool_min", "gather", "x"):
            self.assertEqual(run("describe", typed).stderr, f'kernelctl: unknown op "{typed}".\n')
        for typed in ("float8", "f8", "fp8"):
            self.refuses(["explain", "unfold", "1,1,4,4", "--dtype", typed], f'"{typed}". Known: bool')

    def test_the_debug_log_says_why_a_call_cannot_be_planned(self):
        result = run("explain", "conv2d", "1,3,8,8", "4,5,3,3", KERNELS_LOG="debug")
        reason = result.stderr.splitlines()[-1].removeprefix("kernelctl: ")
        self.assertIn(f"[debug] failed: {reason}", result.stderr)

    def test_mistakes(self):
        for shape in ("1,,4,4", "1x1x4x", "[1,1,4,4", "(1,1,4,4]", "1,1,4-4", "1,1,4,99999999999999999999"):
            self.refuses(["explain", "unfold", shape, "kernel_sizes=2"], "write a shape as")
        self.refuses(["describe", "conv2d_gard"], 'Did you mean "conv2d_grad"?')
        self.refuses(["explain", "unfold", "1,1,4,4", "kernel_size=2"], 'Did you mean "kernel_sizes"?')
        self.refuses(["explain", "unfold", "1,1,four,4"], "write a shape as")
        self.refuses(["explain", "unfold", "1,1,4,4", "kernel_sizes=2.5"], "must be a list of integers")
        self.refuses(["explain", "unfold", "1,1,4,4", "--jsno"], "--jsno")
        self.refuses(["list", "--backend", "refrence"], 'Did you mean "reference"?')
        self.refuses(["dtypes"], "op is required")

    def test_a_file_name_stays_text(self):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, 'a "b"\n\x1b[31m.so')
            file.write_text("no library")
            refused = [
                entry
                for entry in query("plugins", KERNELS_PLUGIN_PATH=folder)["plugins"]
                if not entry["loaded"]
            ]
            self.assertEqual([entry["path"] for entry in refused], [str(file)])
            result = run("plugins", KERNELS_PLUGIN_PATH=folder)
            self.assertNotIn("\x1b", result.stdout + result.stderr)


if __name__ == "__main__":
    unittest.main()
