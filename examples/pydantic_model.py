"""A small model fills in a pydantic model, and its answer always validates."""

import datetime
from typing import Literal

from pydantic import BaseModel, Field
from transformers import AutoModelForCausalLM

from transformers_cfg import generate


class Booking(BaseModel):
    name: str = Field(max_length=40)
    day: datetime.date
    guests: int = Field(ge=1, le=12)
    seating: Literal["indoors", "terrace"]


model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").float()
prompt = """\
Message: This is Ada Okafor. A table for 4 on the terrace on 2031-06-14, please.
The booking as JSON:
"""
[completion] = generate(model, prompt, Booking, max_new_tokens=80)
print(repr(completion.parsed))
