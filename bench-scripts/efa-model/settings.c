/* The environment variables that only this model has. */
#include "model.h"

struct settings settings;

static bool names_fault(const char *text, const char *format)
{
	int used = 0;
	sscanf(text, format, &settings.faulty_request, &used);
	return used && !text[used] && !strchr(text, '-') && settings.faulty_request;
}

void adapter_start(void)
{
	settings.host = atoi(getenv("EFA_MODEL_HOST") ?: "1");

	static const char *const names[] = { [SEND] = "sends", [READ] = "reads", [WRITE] = "writes" };
	const char *offers = getenv("EFA_MODEL_OFFERS") ?: "writes";
	while (strcmp(offers, names[settings.offers]))
		require(settings.offers++ < WRITE, "EFA_MODEL_OFFERS is sends, reads or writes, not %s", offers);

	const char *fault = getenv("EFA_MODEL_FAULT") ?: "";
	if (names_fault(fault, "corrupt:%lu%n"))
		settings.fault = CORRUPT;
	else if (names_fault(fault, "duplicate:%lu%n"))
		settings.fault = DUPLICATE;
	else
		require(!*fault, "EFA_MODEL_FAULT is corrupt:N or duplicate:N, not %s", fault);
}
