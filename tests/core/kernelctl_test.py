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
        self.assertEqual(len(query("list", "--backend", "Reference")), 47)
        self.assertIn("conv_forward", [entry["op"] for entry in query("list", "--passes")])
        heading, *rows = run("list").stdout.splitlines()
        self.assertTrue(
            all(row[heading.index("DTYPES") - 1 :].startswith((" float16", " bool")) for row in rows)
        )

    def test_dtypes(self):
        dtypes = query("dtypes", "pool2d_grad", "--backend", "reference")["dtypes"]
        self.assertEqual(dtypes, ["float16", "bfloat16", "float32", "float64"])

    def test_describe(self):
        schema = query("describe", "conv2d_transpose")
        self.assertEqual([tensor["name"] for tensor in schema["inputs"]], ["x", "filter", "bias"])
        self.assertEqual(schema["gradient"], "conv2d_transpose_grad")
        self.assertIn("conv_input_grad", {kernel["op"] for kernel in schema["kernels"]})
        self.assertIn("output_padding", run("describe", "conv2d_transpose").stdout)

    def test_explain_reads_shapes_as_people_write_them(self):
        for words in (
            ["8,3,224,224", "64,3,7,7", "strides=2", "paddings=3,3"],
            ["8x3x224x224", "[64, 3, 7, 7]", "-", "strides=[2,2]", "paddings=(3, 3)"],
            ["filter=float32[64,3,7,7]", "input=8,3,224,224", "strides=2", "padding_algorithm=same"],
        ):
            plan = query("explain", "conv2d", *words, "--backend", "reference")
            self.assertEqual(plan["outputs"][0]["shape"], [8, 64, 112, 112])
            self.assertEqual(
                [(step["op"], step["outcome"]) for step in plan["steps"]],
                [("conv2d", "lowered"), ("conv_forward", "chosen")],
            )

    def test_mistakes(self):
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
