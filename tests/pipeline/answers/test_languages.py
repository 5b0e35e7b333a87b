# ruff: noqa: RUF001
"""Answers in languages other than English. The cases are model-labelled."""

import pytest

from rewardline._pipeline.answers import grade


@pytest.mark.parametrize(
    "completion",
    [
        "因此，她3天一共赚了**18**美元。",
        "因此，她每天赚 **18 美元**，一共卖了9个鸡蛋。",
        "每天剩下 16 - 7 = 9 个。\n9 × 2 = 18（美元）\n答：她3天一共赚18美元。",
        "答：3天一共赚18美元。",
        "9×2=18（元）",
        "所以她赚18美元（即9个乘以2）。",
        "所以，她每天赚 $18。",
        "所以她每天赚 \\(9 \\times 2 = 18\\) 美元。",
        "**答案：** 18",
        "**答案：18美元**",
        "**最终答案**：\n\\[\n18\n\\]",
        "### 最终答案\n\n她每天赚18美元。",
        "答案为18，因为9乘2等于它。",
        "答案是18。验算：18÷2=9。",
        "答案是：18。希望这对你有帮助！如果还有其他问题，请随时问我。",
        "一共有18个！",
        "答案是十八。",
        "一共有18种可能。",
        "如果答案是9，就不合题意。所以一共有18个。",
        "先算出 \\boxed{9}，所以一共是 \\boxed{18}。",
        "\\boxed{9}，不对，应该是\\boxed{18}",
        "\\boxed{18}\n\n所以答案是正确的。",
        "最终答案是 $\\boxed{18}$ 个。",
        '{"答案": "18个", "步骤": 3}',
        "したがって、3日間で18ドル稼ぎます。",
        "答え：18ドル",
        "答えは、18です。",
        "答えは9ではなく18です。",
        "따라서 3일 동안 18달러를 법니다.",
        "정답: 18개",
        "답은 18입니다. 9의 2배이기 때문입니다.",
        "Таким образом, за 3 дня она заработает 18 долларов.",
        "**Ответ:** 18 руб.",
        "Ответ — 18, так как 9 · 2 даёт столько.",
        "Окончательный ответ: она получит 18 яблок.\nНадеюсь, это поможет!",
        "Por lo tanto, en 3 días gana 18 dólares.",
        "La respuesta correcta es 18, porque hay 9 pares.",
        "Respuesta final: $18",
        "Eso da 18.",
        "Portanto, o total de 3 dias é 18.",
        "Elle a donc gagné 18 € en tout.",
        "Après 3 jours, il y a 18 œufs.",
        "La réponse est 18. J'espère que cela vous aide !",
        "Réponse : 18\nVérification : 18 / 2 = 9",
        "Sie verdient in 3 Tagen also 18 Dollar.",
        "Die Antwort lautet 18, weil es 9 Paare gibt.",
        "Quindi la risposta è 18.",
        "Vậy đáp án là 18.",
        "Jibu ni 18.",
        "उत्तर १८ है।",
        "సమాధానం 18.",
        "إذن لديها ١٨ تفاحة.",
        "เธอได้เงิน18ดอลลาร์",
    ],
)
def test_finds_the_answer(completion):
    assert grade("18", completion).correct
    for other in ("2", "3", "9", "-18"):
        assert not grade(other, completion).correct


@pytest.mark.parametrize(
    "completion",
    [
        "答案是3个或5个。",
        "答案可能是3，也可能是5。",
        "答案是3到5。",
        "答案是3、5",
        "是3还是5？",
        "答案是\\boxed{5}或3",
        "答案是\\boxed{3}，也可以写\\boxed{5}",
        "答案是3。答案是5。",
        "答案不等于5。",
        "答案不是\\boxed{5}。",
        "\\boxed{5}。等等，不对。",
        "答案大于5。",
        "答案是至少5个。",
        "答案是5个以上。",
        "答案是5个半。",
        "答案是5的平方。",
        "答案是根号5。",
        "答案是负5。",
        "答案是5万。",
        "答案是3分之5。",
        "需要3小时5分钟。",
        "答えは3か5です。",
        "答えは\\boxed{3}または5です。",
        "答えは5ではありません。",
        "答えは5未満です。",
        "정답은 3 또는 5입니다.",
        "정답은 5가 아닙니다.",
        "정답은 5 이상입니다.",
        "Ответ: 3 или 5.",
        "Ответ не равен 5.",
        "Ответ: больше 5.",
        "Ответ: от 3 до 5.",
        "Ответ: 5 тысяч.",
        "Ответ: минус 5.",
        "La respuesta es 3 o 5.",
        "Son 3 manzanas o 5 manzanas.",
        "La respuesta no es 5.",
        "Hay más de 5.",
        "La réponse est 3 ou 5.",
        "Ce n'est pas 5.",
        "Die Antwort ist 3 oder 5.",
        "Die Antwort ist nicht 5.",
        "Es sind zwischen 3 und 5 Äpfel.",
        "Die Antwort ist 3,5.",
        "Vastaus on \\boxed{3} tai \\boxed{5}.",
        "Η απάντηση είναι \\boxed{3} ή \\boxed{5}.",
    ],
)
def test_pays_no_guess_bound_or_denial(completion):
    for reference in ("3", "5"):
        assert not grade(reference, completion).correct


@pytest.mark.parametrize(
    ("reference", "completion", "correct"),
    [
        ("30000", "答案是3万元。", True),
        ("30000", "答案是3万5千。", False),
        ("30000", "정답은 3만 원입니다.", True),
        ("2500000", "Es sind 2,5 Millionen.", True),
        ("-5", "答案是负5。", True),
        ("2/3", "答案是3分之2。", True),
        ("0.35", "答案是百分之35。", True),
        ("35", "Ответ: 35 процентов.", True),
        ("1, 3", "解得x=1或x=3。", True),
        ("1, 3", "两个根是1和3。", True),
        ("1, 3", "Las raíces son 1 y 3.", True),
        (r"2\sqrt3", "所以边长为$2\\sqrt{3}$厘米。", True),
        ("(1, 2)", "所以点P的坐标为（1，2）。", True),
        ("60", "所以∠A的度数是60°。", True),
        ("2.5", "Ответ: 2,5 кг.", True),
        ("1234.5", "Die Antwort ist 1.234,5.", True),
        ("70000", "Der Gewinn ist 70.000 $.", True),
        ("70000", "The profit is 70.000.", False),
        ("1.5", "The answer is 1,500.", False),
        ("1.2", r"\boxed{(1,2)}", False),
        ("2,5", r"\boxed{2.5}", False),
        ("5 cm", "答案是5厘米。", True),
        ("5 cm", "答えは5cmです。", True),
        ("5 cm", "Ответ: 5 см.", True),
        ("5厘米", "答案是5米。", False),
        ("5 m^2", "面积是5平方米。", True),
        ("5平方米", "体积是5立方米。", False),
        ("5 km/h", "速度是5千米/小时。", True),
        ("5 км", "Ответ: 5 м.", False),
        ("45个", "一共有45个苹果。", True),
        ("5 рублей", "Ответ: 5 копеек.", False),
        ("偶函数", r"\boxed{\text{偶函数}}", True),
        ("偶函数", "答案：奇函数", False),
        ("甲乙", r"\boxed{乙甲}", False),
        ("да", "Ответ: Да.", True),
    ],
)
def test_numbers_and_units(reference, completion, correct):
    assert grade(reference, completion).correct is correct


def test_the_prompt_tells_how_to_read_a_number():
    assert grade("2,5", r"\boxed{2.5}", "Найдите длину отрезка.").correct
    assert grade("3", "答案是3万元。", "一共是多少万元？").correct


@pytest.mark.parametrize(
    "prompt", ["哪个是质数？A．4 B．7 C．9", "哪个是质数？\nA、4\nB、7\nC、9", "（A）4（B）7（C）9"]
)
@pytest.mark.parametrize(
    "completion",
    [
        "故选B。",
        "正确答案是 B．7",
        "答案：B（7）",
        "所以B选项正确。",
        "答案是7。",
        "正解はBです。",
        "Die richtige Antwort ist B.",
    ],
)
def test_choices(prompt, completion):
    assert grade("B", completion, prompt).correct
    assert not grade("C", completion, prompt).correct
