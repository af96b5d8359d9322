from dataclasses import replace

import pytest

from pipeline.chat.bot import Bot
from pipeline.chat.truecasing import Truecaser
from vocab import bundled


@pytest.mark.parametrize(
    ("typed", "restored"),
    [
        ("hi! i'm tom and i live in the uk. what's up?", "Hi! I'm Tom and I live in the UK. What's up?"),
        ("see you on monday at 5 p.m. or so... maybe", "See you on Monday at 5 p.m. or so... maybe"),
        ("WHAT IS MY JOB?", "What is my job?"),
        ("OK", "OK"),
        ("we may march, and mark will too", "We may march, and mark will too"),
        ("iPhone, tom.org and wi-fi stay", "iPhone, tom.org and wi-fi stay"),
        ("안녕 éa", "안녕 éa"),
    ],
)
def test_capitals_come_back_where_they_are_sure(typed, restored):
    assert Truecaser(bundled()).restore_case(typed) == restored


def test_only_the_users_turns_change_and_only_for_a_model_with_a_word_list(bot, checkpoint):
    turns = ["i am tired.", "go to bed.", "ok"]
    assert bot.tokenizer.decode(bot.reply(turns).prompt) == "<user>I am tired.<bot>go to bed.<eos><user>Ok<bot>"
    assert Bot(replace(checkpoint, wordlist=None, forms=None), "free").normalize_turns(turns) == turns
