"""SQNR is not model damage: plan distilgpt2's quantization by each, and compare the perplexities.

pip install torch transformers
python examples/perplexity.py
"""

import math

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import opviz as ov

MODEL = "distilbert/distilgpt2"
SCHEMES = ["int4:g128", "int6:g128", "int8:channel"]
BITS = 5.5

# Plans are scored on a text that they were not fitted to. Use far more of your own for a real decision.
FITTING_TEXT = """
The ferry left the harbour a little after six, when the sky was still grey and the streets were empty. Most
of the passengers were going to work on the island, and they sat in the same seats that they took every
morning. The captain had made the crossing for more than twenty years. He knew where the water was shallow,
and he could tell from the colour of the clouds whether the wind would rise before noon. In the winter there
were days when the boat could not sail at all, and the people on the island had to wait for their bread and
their letters. The town council had talked for a long time about building a bridge, but nobody could agree
on who should pay for it, and in the end the plan was put away in a drawer.
"""
TESTING_TEXT = """
A good loaf of bread needs only flour, water, salt and time. First mix the flour with the water and leave it
to rest for half an hour. Then add the salt and the yeast, and work the dough with your hands until it is
smooth. Cover the bowl with a cloth and put it in a warm place. When the dough has doubled in size, turn it
out onto the table, fold it a few times and let it rise again. The oven should be as hot as you can make it.
Many people open the door too early, because they want to see what is happening, and the heat is lost. After
about forty minutes the crust will be dark brown, and the whole house will smell of it. It is best to wait
until the loaf is cool before you cut the first slice.
"""

model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
tokenizer = AutoTokenizer.from_pretrained(MODEL)


@torch.no_grad()
def loss(replaced, text=FITTING_TEXT):
    """The mean cross-entropy with some tensors replaced. The tied head follows the embedding."""
    tokens = tokenizer(" ".join(text.split()), return_tensors="pt").input_ids
    parameters = {
        name: torch.tensor(replaced[name].values) for name, _ in model.named_parameters() if name in replaced
    }
    return torch.func.functional_call(model, parameters, tokens, {"labels": tokens}).loss.item()


weights = ov.checkpoint(MODEL)
table = ov.quant.sweep(weights, SCHEMES)
scored = ov.quant.score(table, weights, loss)

int4 = scored.sel(scheme="int4:g128").to_pandas()
int4["sqnr_rank"] = int4.sqnr_db.rank().astype(int)
int4["perplexity"] = (scored.baseline_loss + int4.damage).map(math.exp)
print(f"One tensor at a time in int4:g128, from a perplexity of {math.exp(scored.baseline_loss):.1f}.")
print(f"By SQNR, rank 1 is the worst of {len(int4)}.")
print(int4.nlargest(4, "damage")[["role", "sqnr_db", "sqnr_rank", "perplexity"]].round(1).to_string())

print("\nThe whole model's perplexity, on other text:")
print(f"{math.exp(loss({}, TESTING_TEXT)):8.1f} unquantized")
for basis, source in {"SQNR": table, "damage": scored}.items():
    plan = ov.quant.propose(source, bits=BITS)
    perplexity = math.exp(loss(plan.apply(weights), TESTING_TEXT))
    print(f"{perplexity:8.1f} planned by {basis}, at {plan.bits_per_element:.2f} bits")
