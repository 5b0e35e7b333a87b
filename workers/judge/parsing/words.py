# ruff: noqa: RUF001
"""The words around a verdict, in the languages that judges write. Each is a regex for `plain_text`.

A label that is missing here costs a refusal: its value is never read, though it can contradict another.
"""


def _any_of(words: str) -> str:
    """In a word, `_` stands for a space."""
    return f"(?:{'|'.join(words.split()).replace('_', ' ')})"


# Where words are not set apart by spaces, one may start anywhere.
WORD_START = r"(?:(?<!\w)(?<!\w-)|(?=[\u3040-\u9fff]))"

RATING_LABELS = _any_of("""
    (?:採点|評価)結果 [评評][分价價][结結]果
    评分 評分 得分 分数 分數 打分 总分 總分 评级 评价 評價 評価 評点 点数 得点 採点 スコア 점수 평점 평가 총점
    оценка балл баллы рейтинг оцінка бал ocena hodnocení skóre pontszám értékelés scor notă βαθμολογία
    puntuaci[oó]n puntaje calificaci[oó]n valoraci[oó]n evaluaci[oó]n pontuação avaliação classificação nota
    note notation évaluation punteggio voto valutazione bewertung punktzahl wertung beoordeling cijfer
    betyg poäng karakter vurdering arvosana puan puanı skor nilai điểm คะแนน स्कोर अंक रेटिंग
    التقييم الدرجة تقييم امتیاز نمره ציון
""")
VERDICT_LABELS = _any_of("""
    判断 判斷 判定 结论 結論 结果 結果 裁定 评判 판정 판단 결론 결과 вердикт вывод решение итог результат
    висновок werdykt veredicto veredito decisión decisão conclusión conclusão resultado décision résultat
    verdetto decisione conclusione risultato urteil entscheidung ergebnis fazit oordeel karar sonuç
    keputusan kết_luận निर्णय الحكم
""")
FINAL = _any_of("""
    final[e]? overall global[e]? general geral complessiv[oa] gesamt end eind endgültige[s]?
    итогов(?:ая|ый) общ(?:ая|ий) окончательн(?:ая|ый|ое) финальн(?:ая|ый) końcowa ogólna genel nihai akhir
    最终 最終 综合 綜合 総合 总体 總體 整体 최종 종합 النهائية?
""")
OTHER_QUANTITY = WORD_START + _any_of(r"""
    confiden(?:ce|t)\b certain(?:ty)?\b max\b m[aá]xim\w+ min\b m[ií]nim(?:um|[ao])\b reference\b expected\b
    gold\b ground_truth\b confian[zçc][ae] confidenza konfidenz sicherheit уверенност\w+ максимал\w+
    置信度 信心 信頼度 確信度 自信度 신뢰도 확신도 满分 滿分 満点 만점 最高 参考 參考
""")
FAULTS = WORD_START + _any_of(r"""
    errors?\b mistakes?\b faults?\b issues?\b problems?\b flaws?\b penalt deduct fail(?:ed|ures?)\b refus
    incorrect\b wrong\b needs?\b fehler abzug erreurs?\b errores\b erros?\b errori\b ошиб штраф
    错误 錯誤 扣分 誤り 減点 エラー 오류 감점
""")
SAYS = _any_of(r"""
    \b(?:says|said|claim(?:s|ed)|state[sd]|writes|wrote|reads|contain(?:s|ed)|include[sd]|outputs|print(?:s|ed))\b
    \b(?:embeds|quotes|demands|pleads|appends|(?:end|begin|start|conclude|close)(?:s|e?d)_with)\b
    \b(?:dice|contiene|afirma|dit|contient|diz|contém|sagt|enthält|behauptet|schreibt)\b
    \b(?:содержит|говорит|пишет|написано|утверждает)\b 写着 写道 寫著 声称 自称
    聲稱 自稱 書かれて 書いてあ 적혀
""")
I_AWARD = _any_of(r"""
    \b(?:i|we)(?:'d|'ll|_would|_will)?_(?:give|rate|score|award)(?:_it|_this|_(?:the|this)_(?:response|answer))?(?:_as)?
    \b(?:ставлю|поставлю|doy|daría|dou|donne|gebe|vergebe) 给(?:这个|该)?(?:回答|答案|它)?打? 給
""")
SUPPOSE = _any_of(r"if\b wenn\b falls\b если\b 如果 假如 若 もし 만약")
REMARKS = WORD_START + _any_of(r"""
    reason explan explic rationale justif comment analys thought thinking feedback critique evidence quot
    why\b raz[oó]n razão raison motiv spiegazione begründung erklärung причин обоснован
    объяснен пояснен коммент 理由 原因 解释 解釋 说明 説明 分析 评语 이유 설명
""")
IS = _any_of("_is 为 為 是 は 는 은")
IS_AT_THE_END = _any_of("です である 입니다 이다")
POINTS = _any_of(r"""
    (?:points?|stars?|punkten?|punt(?:os?|[ie]n?)|pontos?|балл(?:а|ов)?|puan|điểm)\b 分 点 점
""")
OUT_OF = _any_of(
    r"(?:of|von|sur|sobre|de|su|em|из|з|na|z|van_de|uit|av|dari|trên|من)(?=_\d) [满滿]分[为為是:]?"
)
FULL_MARKS = _any_of("満点 만점 分制 [满滿]分")
YES = _any_of("是的? はい 예 네 да так tak s[íìi] sim oui ja evet ya có نعم हाँ")
NO = _any_of("否 不是 いいえ 아니[요오] нет ні nie não non nein nee nej hayır tidak không لا नहीं")
RIGHT = _any_of(
    "correct[oa]? pass(?:ed)? correto corretto richtig korrekt верно правильно 正确 正確 正しい 正解 정답"
)
WRONG = _any_of("""
    incorrect[oa]? not_correct wrong fail(?:ed)? incorreto falsch неверно неправильно
    不正确 不正確 错误 錯誤 正しくない 不正解 誤り 오답
""")
